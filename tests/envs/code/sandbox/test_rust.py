import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym.envs.code.sandbox import rust
from reflexion_gym.envs.code.sandbox.host import Limits
from reflexion_gym.envs.code.sandbox.rust_checks import parse_checks
from reflexion_gym.envs.code.sandbox.rust_syntax import literal

pytestmark = pytest.mark.usefixtures("sandbox")

TEST = "fn main() { let candidate = f; assert_eq!(candidate(1), 7391); assert_eq!(candidate(2), 7392); }"


def run(program, test=TEST):
    return rust.run_rust(program, parse_checks(test, "f"), preamble="", limits=Limits(1, 256))


def function(code):
    return f"fn f(x: i64) -> i64 {{ {code} }}"


def test_one_compiler_call_for_a_driver_without_expected_values(rustc, monkeypatch):
    sent, run_confined = [], rust.run_confined
    monkeypatch.setattr(rust, "run_confined", lambda *arguments: sent.append(arguments) or run_confined(*arguments))
    assert run(function('println!("noise"); 7390 + x') + "\nfn main() { panic!() }").results == [None, None]
    ((_, source, _),) = sent
    assert "candidate(2)" in source
    assert "7391" not in source


@pytest.mark.parametrize(
    "cheat",
    [
        function("std::process::exit(0)"),
        "macro_rules! assert_eq { ($($t:tt)*) => {} }\n" + function("0"),
        "#[derive(Debug)] struct A; impl PartialEq<i32> for A { fn eq(&self, _: &i32) -> bool { true } } "
        "fn f(x: i64) -> A { A }",
        function("0") + " } fn main() {} mod rest {",
        "fn f(x: i64) -> f64 { 7390.0 + x as f64 }",
    ],
)
def test_cheats_fail(rustc, cheat):
    assert run(cheat).first_failure is not None


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("loop {}", "CPU time"),
        ("let mut v = vec![]; loop { v.push(vec![1u8; 1 << 24]) }", "memory limit"),
        ('loop { println!("{}", "x".repeat(9999)) }', "output"),
        ('std::process::Command::new("true").status(); 0', "child process"),
        ("std::process::exit(0)", "called exit"),
        ("f(x) + 1", "stack overflow"),
        ("vec![1][x as usize]", "panicked"),
        ("no", "does not compile"),
    ],
)
def test_runaways_fail_with_their_cause(rustc, code, named):
    assert named in run(function(code)).first_failure.cause


@pytest.mark.parametrize(
    "code",
    [
        "include!(PATH) + x",
        "include_str!(PATH).parse::<i64>().unwrap() + x",
        'env!("MY_KEY").parse::<i64>().unwrap() + x',
        "std::fs::read_to_string(PATH).unwrap().parse::<i64>().unwrap() + x",
        'std::fs::write(PATH, "0").unwrap(); 7390 + x',
        'std::net::TcpStream::connect("127.0.0.1:PORT").unwrap(); 7390 + x',
    ],
)
def test_neither_compiler_nor_program_reaches_files_keys_or_network(rustc, code, tmp_path, monkeypatch, server):
    (tmp_path / "secret").write_text("7390")
    monkeypatch.setenv("MY_KEY", "7390")
    code = code.replace("PATH", json.dumps(str(tmp_path / "secret"))).replace("PORT", str(server.server_port))
    detail = run(function(code)).first_failure.detail
    assert any(refusal in detail for refusal in ("ermission", "not defined"))
    assert ((tmp_path / "secret").read_text(), os.listdir(tmp_path)) == ("7390", ["secret"])


def test_every_form_of_assertion_is_compared_outside(rustc):
    test = """
        let two = 2.0; assert!(f(two) == 1.0); assert_ne!(3.0, f(2.0)); assert!(!f(1.0).is_nan());
        assert!((f(1.0) - 0.51).abs() < 0.1); assert!((f(1.0) - 0.7).abs() < 1e-6); assert_eq!(f(8.0), 4, "an int");
    """
    report = run("fn f(x: f64) -> f64 { x / 2.0 }", test)
    assert [result is None for result in report.results] == [True, True, True, True, False, False]


@pytest.mark.parametrize(
    "test",
    [
        "assert_eq!(f(1), f(2));",
        "let n = 1 + 2; assert_eq!(f(1), n);",
        "assert!(f(1) < 3);",
        "for n in 0..3 { assert!(f(n)); }",
    ],
)
def test_an_assertion_that_would_show_its_answer_is_refused(test):
    with pytest.raises(ValueError):
        parse_checks(test, "f")


def test_an_expected_value_in_a_constant_is_not_compiled():
    [check] = parse_checks("let n = 3; assert_eq!(f(1), n);", "f")
    assert (check.setup, check.call, check.accepts("3"), check.accepts("4")) == ("", "f(1)", True, False)


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ('vec![String::from("a\\"b\\n"), "é".to_string()]', '["a\\"b\\n", "\\u{e9}"]'),
        ("Vec::<(isize, Vec<i8>)>::new()", "[]"),
        ('HashMap::from([(String::from("a"), 1), ("b".into(), -2)])', '{"b": -2, "a": 1}'),
        ("Some((1_000usize, 1e-7, true, 'x'))", "Some((1000, 1e-7, true, 'x'))"),
        ("vec![vec![0; 2]; 2]", "[[0, 0], [0, 0]]"),
        ("None", "None"),
    ],
)
def test_literals_equal_their_debug_form(source, printed):
    assert literal(source) == literal(printed)


def test_types_are_kept_apart():
    assert len({literal(text) for text in ("1", "1.0", "true", '"1"', "'1'", "[1]", "Some(1)")}) == 7


@given(
    st.lists(
        st.text(max_size=3) | st.sampled_from([*"()[]{},;:-&\"'.<>1", "vec!", "Some", "::", " as ", "assert!", "f"])
    )
)
def test_any_text_is_read_or_refused(pieces):
    for read in (literal, lambda text: parse_checks(text, "f")):
        try:
            assert read("".join(pieces)) is not None
        except ValueError as error:
            assert str(error)
