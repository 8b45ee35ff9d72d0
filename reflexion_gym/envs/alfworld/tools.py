"""The game's commands as tools."""

from __future__ import annotations

from reflexion_gym.envs.tools import tool_schema

_MEANINGS = {"thing": "A thing and its number, such as mug 1.", "place": "A place and its number, such as desk 1."}
# For each tool: its command, and what it does.
_TOOLS = {
    "go_to": ("go to {place}", "Go to one of the places listed at the start."),
    "open": ("open {place}", "Open the place where you stand."),
    "close": ("close {place}", "Close the place where you stand."),
    "take": ("take {thing} from {place}", "Take a thing from the place where you stand. You can hold only one."),
    "put": ("put {thing} in/on {place}", "Put the thing that you hold in or on the place where you stand."),
    "clean": ("clean {thing} with {place}", "Clean the thing that you hold, at a sinkbasin."),
    "heat": ("heat {thing} with {place}", "Heat the thing that you hold, at a microwave."),
    "cool": ("cool {thing} with {place}", "Cool the thing that you hold, at a fridge."),
    "use": ("use {thing}", "Turn on a lamp at the place where you stand."),
    "examine": ("examine {place}", "Look at the place where you stand, or at the thing that you hold."),
    "inventory": ("inventory", "See what you hold."),
    "look": ("look", "See where you stand."),
}
COMMANDS = {name: command for name, (command, _) in _TOOLS.items()}
SCHEMAS = [
    tool_schema(name, purpose, **{field: meaning for field, meaning in _MEANINGS.items() if f"{{{field}}}" in command})
    for name, (command, purpose) in _TOOLS.items()
]
