"""What a trial is told of the ones before it. These built-in strategies have settings."""

from reflexion_gym.models.embeddings import Embeddings
from reflexion_gym.strategies.examples import Examples
from reflexion_gym.strategies.gepa import Gepa
from reflexion_gym.strategies.history import History
from reflexion_gym.strategies.insights import Insights
from reflexion_gym.strategies.placebo import Placebo
from reflexion_gym.strategies.playbook import Playbook
from reflexion_gym.strategies.skills.pool import ExamplePool
from reflexion_gym.strategies.strategy import Recollection, UnreadReply

__all__ = [
    "Embeddings",
    "ExamplePool",
    "Examples",
    "Gepa",
    "History",
    "Insights",
    "Placebo",
    "Playbook",
    "Recollection",
    "UnreadReply",
]
