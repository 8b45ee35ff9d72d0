from .playing import play as play
from .reflexion import ReflexionWrapper as ReflexionWrapper
from .retrying import RetryResult as RetryResult
from .retrying import areflect_and_retry as areflect_and_retry
from .retrying import reflect_and_retry as reflect_and_retry
from .self_reflection import SelfReflectionWrapper as SelfReflectionWrapper
from .stop_on_loop import StopOnLoop as StopOnLoop
