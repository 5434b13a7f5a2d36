"""The commands `add` and `close`, and the feeding of items to a job submitted with `--open`."""

import contextlib
import threading
from collections.abc import Iterator

import click

from runrig.api.connection import Api
from runrig.cli import options, selection
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig.items import item_adder, sweep
from runrig.items.item_adder import Adder
from runrig.textfile import open_text
from runrig_shared.errors import BadInput, Error
from runrig_shared.job.states import ENDED


@click.command()
@click.option("--each-line", type=options.FILE, help="An item for each line. - is stdin.")
@click.option("--null", "-0", is_flag=True, help=sweep.NULL_HELP)
@click.option("--each-row", type=options.FILE, help="An item for each row of a CSV.")
@click.option("--no-check", is_flag=True, help="Do not refuse a row of units or totals.")
@click.option("--close", "then_close", is_flag=True, help="Close the job after these.")
@options.as_json
@selection.one_job
@click.argument("words", nargs=-1, metavar="[ITEM]...")
def add(
    api: Api,
    job: int,
    words: list[str],
    each_line: str | None,
    null: bool,
    each_row: str | None,
    no_check: bool,
    then_close: bool,
    json_output: bool,
) -> None:
    """Give more items to an open job, and print their indices.

    A pipe's lines are added as they come. While the job's backlog is full, this waits.

    \b
    Examples:
      runrig add last a.txt b.txt
      runrig add 7 --each-row more.csv --close
      tail -f urls.txt | runrig add 7 --each-line -
    """
    if null and each_row is not None:
        raise BadInput("-0 is for --each-line, so it cannot go with --each-row")
    if null and each_line is None:  # With -0 alone, stdin is read, as by xargs.
        each_line = "-"
    if bool(words) + (each_line is not None) + (each_row is not None) != 1:
        raise click.UsageError("give one of: items as arguments, --each-line and --each-row")
    shown = api.job(job)
    item_adder.check_open(shown)
    with contextlib.ExitStack() as files:
        if each_line is not None:
            file = files.enter_context(open_text(each_line, streamed=True, null=null))
            items = sweep.from_lines(file, may_be_empty=True, null=null)
        elif each_row is not None:
            file = files.enter_context(open_text(each_row))
            items = sweep.from_rows(file, shown.columns, may_be_empty=True, check=not no_check)
        else:
            items = sweep.from_words(words)
        in_order = item_adder.in_order_of(shown.columns, items)
        for text in items.notices:
            notice(text)
        adder = Adder(api, shown.id, shown.backlog, notice)
        if items.pipe and not json_output:
            adder.on_taken = click.echo
        try:
            feed(adder, in_order)
        finally:
            if json_output:
                printing.as_json(adder.taken)
            elif adder.count and not items.pipe:
                click.echo(adder.taken.indices)
    if not adder.count:
        notice("There were no items to add.")
    if then_close:
        item_adder.close(api, shown.id)


@click.command()
@options.as_json
@selection.one_job
def close(api: Api, job: int, json_output: bool) -> None:
    """Close an open job, so that it ends once its items are done.

    \b
    Example:
      runrig close last && runrig wait last
    """
    closed = item_adder.close(api, job)
    if json_output:
        printing.as_json(closed)
    elif closed.state in ENDED:
        notice(f"Job {closed.id} has ended ({closed.state}).")


def feed(adder: Adder, items: sweep.Items) -> None:
    try:
        adder.add(items)
    except (Error, OSError, KeyboardInterrupt):
        notice(adder.how_far())
        raise


@contextlib.contextmanager
def feeding(api: Api, job: int, backlog: int, items: sweep.Items) -> Iterator[None]:
    """Add items in a thread, so that output is shown while a pipe or a full backlog waits."""
    lock = threading.Lock()

    def tell(text: str) -> None:
        with lock:  # Python aborts if a thread is printing as it exits.
            if not adder.stopped:
                notice(text)

    def work() -> None:
        try:
            adder.add(items)
        except (Error, OSError, ValueError, KeyboardInterrupt, item_adder.Stopped) as error:
            if str(error):
                tell(f"runrig: {error}\n{adder.how_far()}")

    adder = Adder(Api(tell, api.login), job, backlog, tell)
    threading.Thread(target=work, daemon=True).start()
    try:
        yield
    finally:
        with lock:
            adder.stopped = True
