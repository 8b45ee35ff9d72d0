"""Evaluators that suit any domain. An evaluator is any callable `(Trial) -> Verdict`."""
