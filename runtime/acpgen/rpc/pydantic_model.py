"""The names that generated packages import for their pydantic models.

Teams commit the packages that they generate, so a name is never removed from this module.
"""

from acpgen.codec.pydantic_model import PydanticModel, omitted

__all__ = ["PydanticModel", "omitted"]
