"""The same agent and client on each SDK.

An agent's prompt is an order, as JSON: `kind` (`chunks`, `paced`, `tools`, `images` or `reads`), `count`, and
a payload of `text` repeated `repeat` times. A client takes its agent's command as arguments and reads orders from
stdin. It has `sessions` sessions carry out each at once, and prints the seconds taken and the messages handled.
"""
