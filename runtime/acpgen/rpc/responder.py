"""The earlier home of `invalid_params`."""

from acpgen.rpc.errors import invalid_params

__all__ = ["invalid_params"]
