import json
import re
import subprocess
from urllib.parse import urlencode

from hypothesis import given
from hypothesis import strategies as st

from runrig_agent.runner.process.masking import Masker

SECRETS = st.lists(st.text("ab", min_size=4, max_size=7), min_size=1, max_size=3)
READS = st.lists(st.text("abc", min_size=1, max_size=6), max_size=12)


def shown(secrets, reads):
    masker = Masker(secrets)
    return b"".join(masker.feed(read.encode()) for read in (*reads, "")).decode()


@given(SECRETS, READS)
def test_the_result_does_not_depend_on_how_output_is_read(secrets, reads):
    longest_first = "|".join(sorted(secrets, key=len, reverse=True))
    assert shown(secrets, reads) == re.sub(longest_first, "***", "".join(reads))


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(["hunter2"])
    assert [masker.feed(read) for read in (b"50%", b" hun", b"t", b"s")] == [
        b"50%",
        b" ",
        b"",
        b"hunts",
    ]


def test_a_key_file_is_masked_in_json_and_line_by_line():
    key = 'BEGIN KEY\nc2Vj"cmV0\nEND\n'
    assert shown([key], [json.dumps({"key": key.strip()})]) == '{"key": "***"}'
    assert shown([key], [key.replace("\n", "\r\n")]) == "***\r\n***\r\nEND\r\n"


def test_a_secret_is_masked_as_python_a_url_and_a_shell_spell_it():
    secret = "it's a\\b/c+\N{EURO SIGN}"
    traced = subprocess.run(["bash", "-xc", ': "$0"', secret[:-1]], capture_output=True, text=True)
    assert shown([secret[:-1]], [traced.stderr]) == "+ : '***'\n"
    printed = f"{[secret, secret.encode()]} {urlencode({'key': secret})}"
    assert shown([secret], [printed]) == '["***", b"***"] key=***'
