"""Programming: HumanEval, MBPP and LeetCode Hard, in Python and Rust."""
