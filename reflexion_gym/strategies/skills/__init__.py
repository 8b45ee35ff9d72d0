"""Skills: memories that are frozen, and can be saved, tested and handed on."""
