"""What a trial is told of the ones before it. These built-in strategies have settings."""

from reflexion_gym.strategies.examples import Examples
from reflexion_gym.strategies.placebo import Placebo
from reflexion_gym.strategies.playbook import Playbook
from reflexion_gym.strategies.strategy import Recollection, UnreadReply

__all__ = ["Examples", "Placebo", "Playbook", "Recollection", "UnreadReply"]
