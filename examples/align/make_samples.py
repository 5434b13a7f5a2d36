"""Writes a random genome, and the reads of 20 samples of it, into the current folder."""

import random
from pathlib import Path

BASES = "ACGT"
GENOME, READ, READS, SAMPLES = 100_000, 150, 1000, 20
COMPLEMENT = str.maketrans(BASES, BASES[::-1])


def read_of(genome: str, chance: random.Random) -> str:
    """Take a stretch of either strand, with up to two bases misread."""
    start = chance.randrange(len(genome) - READ)
    bases = list(genome[start : start + READ])
    for place in chance.sample(range(READ), 2):
        bases[place] = chance.choice(BASES)
    read = "".join(bases)
    return read if chance.random() < 0.5 else read.translate(COMPLEMENT)[::-1]


def main() -> None:
    chance = random.Random(1)
    genome = "".join(chance.choices(BASES, k=GENOME))
    names = [f"s{number:02}" for number in range(1, SAMPLES + 1)]
    Path("genome.fa").write_text(f">chr1\n{genome}\n")
    Path("samples.csv").write_text("".join(f"{line}\n" for line in ("sample", *names)))
    Path("reads").mkdir(exist_ok=True)
    for name in names:
        records = (
            f"@{name}.{n}\n{read_of(genome, chance)}\n+\n{'I' * READ}\n" for n in range(READS)
        )
        Path(f"reads/{name}.fq").write_text("".join(records))


if __name__ == "__main__":
    main()
