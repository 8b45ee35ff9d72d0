"""The game's fixed strings, which must equal the stock engine's byte for byte."""

from __future__ import annotations

from collections.abc import Collection, Sequence

WELCOME = "-= Welcome to TextWorld, ALFRED! =-\n\n"
TASK_PREFIX = "Your task is to: "
NOTHING_HAPPENS = "Nothing happens."
PLACE_COMMAND = {"move": "move {} to {}", "put": "put {} in/on {}"}
PLACE_REPLY = {"move": "You move the {} to the {}.", "put": "You put the {} in/on the {}."}
HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""

# The first that applies describes an item.
_DESCRIPTIONS: tuple[tuple[set[str], str], ...] = (
    ({"isclean", "ishot", "issliced"}, "This is a hot and clean sliced {}."),
    ({"isclean", "iscool", "issliced"}, "This is a cool and clean sliced {}."),
    ({"isclean", "issliced"}, "This is a clean sliced {}."),
    ({"ishot", "issliced"}, "This is a hot sliced {}."),
    ({"iscool", "issliced"}, "This is a cool sliced {}."),
    ({"isclean", "ishot"}, "This is a hot and clean {}."),
    ({"isclean", "iscool"}, "This is a cool and clean {}."),
    ({"ishot"}, "This is a hot {}."),
    ({"isclean"}, "This is a clean {}."),
    ({"iscool"}, "This is a cold {}."),
    ({"toggleable", "istoggled"}, "This {} is on."),
    ({"sliceable", "issliced"}, "This is a sliced {}."),
    (set(), "There's nothing special about {}."),
)


def describe_item(item: str, qualities: Collection[str]) -> str:
    return next(text for needed, text in _DESCRIPTIONS if needed.issubset(qualities)).format(item)


def listing(things: Sequence[str], article: str = "a ") -> str:
    if len(things) > 1:
        return f"{article}{f', {article}'.join(things[:-1])}, and {article}{things[-1]}"
    return article + things[0] if things else "nothing"
