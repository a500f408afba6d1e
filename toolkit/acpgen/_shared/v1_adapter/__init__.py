"""The parts of adapting between ACP v1 and v2 that need state. The rest of the toolkit speaks only v2."""
