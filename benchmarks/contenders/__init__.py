"""The same agent and client on each SDK.

An agent's prompt is an order, as JSON: `kind` (`chunks`, `paced`, `tools`, `images`, `states` or `reads`), `count`, and
a payload of `text` repeated `repeat` times. A client takes its agent's command as arguments, reads orders from stdin, has
`sessions` sessions carry out each at once, and prints the seconds until it has handled every message.
"""
