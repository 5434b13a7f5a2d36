"""What the configuration refuses of a provider."""

import pytest

from runrig_shared.config import parse_config
from runrig_shared.errors import BadInput

SHAPE = "[providers.a]\ncpus = 1\nmax_nodes = 1\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHAPE, "needs kind"),
        (f'{SHAPE}kind = "command"\nstart = []', "needs start"),
        (f'{SHAPE}kind = "command"\nstart = "a b"', "start"),
        (f'{SHAPE}kind = "command"\nstart = ["a"]\nssh = "b"', 'ssh is for kind = "slurm"'),
        (f'{SHAPE}kind = "slurm"\nmemory = "1G"', "needs time"),
        (f'{SHAPE}kind = "slurm"\ntime = "1h"', "needs memory"),
        ('[providers."a b"]', "name"),
    ],
)
def test_a_bad_provider_is_refused_with_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_config(text)
