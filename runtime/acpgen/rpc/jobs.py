"""Earlier names of what is in `incoming`."""

from acpgen.rpc.incoming import IncomingNotification as Note
from acpgen.rpc.incoming import IncomingRequest as Job
from acpgen.rpc.incoming import after_response, handling, raw_params, request_id

__all__ = ["Job", "Note", "after_response", "handling", "raw_params", "request_id"]
