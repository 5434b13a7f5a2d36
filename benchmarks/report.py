"""Printing figures, and whether each target holds."""

from statistics import median


def spread(values, digits=0):
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f}-{max(values):,.{digits}f})"


def table(title, header, rows):
    print(f"\n{title}\n")
    widths = [max(len(str(cell)) for cell in column) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(str(c).ljust(w) for c, w in zip(row, widths, strict=True)), "|")
    print(flush=True)


def target(words, value, at_least=None, at_most=None):
    if value is None:
        print(f"       {words}: not measured", flush=True)
        return
    holds = value >= at_least if at_most is None else value <= at_most
    bound = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{'met   ' if holds else 'MISSED'} {words}: {value:.2f} ({bound})", flush=True)
