"""Generates `acpgen.conversions` from the models of v1 and v2."""
