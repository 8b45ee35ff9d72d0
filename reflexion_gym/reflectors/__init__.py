"""Reflectors that suit any domain. A reflector is any callable `(Trial) -> str`."""
