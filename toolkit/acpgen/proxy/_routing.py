"""The tables by which HTTP routes a forwarder's messages."""

from acpgen.rpc.transport import Transport


def route_every_version(transport: Transport) -> None:
    """A forwarder cannot know which version, stable or not, its peers will speak."""
    from acpgen.v1_unstable.methods import BINDINGS as V1
    from acpgen.v2_unstable.methods import BINDINGS as V2

    transport.bindings = [V1, V2]
