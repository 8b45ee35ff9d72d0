from .code import CodeAgent as CodeAgent
from .command import CommandAgent as CommandAgent
from .cot import CoTAgent as CoTAgent
from .human import HumanAgent as HumanAgent
from .random import RandomAgent as RandomAgent
from .react import ReActAgent as ReActAgent
from .tools import ToolAgent as ToolAgent
