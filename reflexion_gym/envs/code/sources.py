"""Each benchmark's files, by split and language. The first split of a language is its default."""

from reflexion_gym.plumbing.net.download import RemoteFile

_RAW = "https://raw.githubusercontent.com/"
_PAPER = _RAW + "noahshinn/reflexion/218cf0ef1df84b05ce379dd4a8e47f17766733a0/programming_runs/benchmarks/"
_HUMANEVAL = _RAW + "openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/"
_MBPP = _RAW + "google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533/mbpp/"
_HUMANEVAL_PLUS = _RAW + "evalplus/humanevalplus_release/200defce9e3429d28ca215b6dd061c0f7f31c18b/"
_MBPP_PLUS = _RAW + "evalplus/mbppplus_release/64fc4195b858a17cdfdb3324f0baf37939144e14/"
_LEETCODE = _RAW + "newfacade/LeetCodeDataset/182cd19fd53161efd70a1ef074fe1056b659bfa3/data/"
_LEETCODE_GYM = (
    _RAW + "GammaTauAI/leetcode-hard-gym/98093a26c87d0cc88a46a766e50a5354c4b7733d/leetcode_dataset/data/humaneval/"
)

FILES = {
    "HumanEval": {
        ("paper", "python"): RemoteFile(
            _PAPER + "humaneval-py.jsonl", "ca2ab6306206e07a329591328f33b49e1f4304642df135394be50b4017eeace4"
        ),
        ("paper", "rust"): RemoteFile(
            _PAPER + "humaneval-rs.jsonl", "4541d01176d6fd93e74e732c8ba66081f07217da65d047f560759aa34ea47a01"
        ),
        ("hardest50", "python"): RemoteFile(
            _PAPER + "humaneval-py_hardest50.jsonl", "6e389adea49c2371ebac2b72434726aa3a16fcb4668b0327d4238f9c36039fdc"
        ),
        ("hardest50", "rust"): RemoteFile(
            _PAPER + "humaneval-rs-hardest50.jsonl", "bed5824904cb9a6abafc82c2dd131d94c2b7c0b3e85d674ec39c9da4b63d9d50"
        ),
        ("full", "python"): RemoteFile(
            _HUMANEVAL + "HumanEval.jsonl.gz", "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef"
        ),
        ("plus", "python"): RemoteFile(
            _HUMANEVAL_PLUS + "HumanEvalPlus-OriginFmt.jsonl.gz",
            "daa7661c8189924068069b0872a440b491edb60f8bdf431d5957adc88d18bae5",
        ),
    },
    "MBPP": {
        ("paper", "python"): RemoteFile(
            _PAPER + "mbpp-py.jsonl", "b429c4433f38e3689b760c8093f549a995dd1fb2355c63926d5c700a197de057"
        ),
        ("paper", "rust"): RemoteFile(
            _PAPER + "mbpp-rs.jsonl", "1d21748c4ba41bea6be6efca1746ed0e93f3fa6b0051a6622322afcde7c156b6"
        ),
        ("full", "python"): RemoteFile(
            _MBPP + "mbpp.jsonl", "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f"
        ),
        ("sanitized", "python"): RemoteFile(
            _MBPP + "sanitized-mbpp.json", "ca95deaa9a01ef0a6f439f88bcf0dd3db3563d22f22aad6cae04ebb9a8d8c8e9"
        ),
        ("plus", "python"): RemoteFile(
            _MBPP_PLUS + "MbppPlus-OriginFmt.jsonl.gz",
            "7a5aec547b134fa297ee6c45f829298aa3f58de02547b8d8a5c3d85d9cb10efc",
        ),
    },
    "LeetCodeHard": {
        ("test", "python"): RemoteFile(
            _LEETCODE + "LeetCodeDataset-v0.3.1-test.jsonl.gz",
            "3ae536cb41342076691730b72424fdfb9264f233e05c81bf37b5f7e227ea1853",
        ),
        ("paper", "python"): RemoteFile(
            _LEETCODE_GYM + "leetcode-hard-py-40-uncontaminated_tests.jsonl",
            "ad2a755de7c1d8c05afe8006f027ffcb48fda70aef07dd6cf95c246163a3fee6",
        ),
        ("paper", "rust"): RemoteFile(
            _LEETCODE_GYM + "leetcode-hard-rs-40-uncontaminated_tests.jsonl",
            "814d205c7ace582406619cf9c54930ebc952009a48dbc4fff21e2f03eaac2dcc",
        ),
    },
}
FILES["MBPP"]["test", "python"] = FILES["MBPP"]["full", "python"]
MBPP_TEST_IDS = range(11, 511)
