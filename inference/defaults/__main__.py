"""Run the ready-made estimators with no arguments, and judge them by the gates. Needs BAYESML_DATA.

    python -m inference.defaults                                    everything
    python -m inference.defaults 'Gaussian*' ChickWeight UScrime    some models on some tables
    python -m inference.defaults PoissonBoosting groups             a model wherever groups are held out
    python -m inference.defaults blanks                             blank numbers, against filling in the median
    python -m inference.defaults text/tfidf 100-posts               rungs of ladders: text, ratings, truth, thresholds
    python -m inference.defaults --share 1/2 --rows a.jsonl         half, beside a process with 2/2 and b.jsonl
    python -m inference.defaults --summary a.jsonl b.jsonl          Markdown; later rows replace earlier ones

A gate fails when it is missed by more than two standard errors, and a smaller miss is marked "near". Any failure makes
the exit status 1.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from inference.defaults import summary
from inference.defaults.peers import Peers
from inference.defaults.selection import select
from inference.defaults.trials import Row, Trial


def _parser() -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m inference.defaults", description=__doc__, formatter_class=style)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a model, a table, a ladder, or a pattern for some")
    parser.add_argument("--list", action="store_true", help="name the chosen trials, and run none")
    parser.add_argument("--share", default="1/1", metavar="K/N", help="run the Kth of N equal shares of them")
    cache, use = Path(tempfile.gettempdir(), "bayesml-peers"), "cache scikit-learn's predictions here (%(default)s)"
    parser.add_argument("--peers", type=Path, default=cache, metavar="FOLDER", help=use)
    parser.add_argument("--rows", type=Path, metavar="FILE", help="append each row to this file, as a line of JSON")
    parser.add_argument("--summary", type=Path, nargs="+", metavar="FILE", help="summarise such files, and run nothing")
    return parser


def _run(trial: Trial, file: Path | None) -> Row:
    print(row := trial.run(), flush=True)
    if file:
        with file.open("a") as lines:
            print(row.to_json(), file=lines)
    return row


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.summary:
        read = (Row.from_json(line) for file in options.summary for line in file.read_text().splitlines())
        rows = list({(row.case, row.model): row for row in read}.values())
        rows += list(summary.averages(rows))
        print(summary.markdown(rows))
        return int(any(row.failed for row in rows))
    try:
        share, shares = map(int, options.share.split("/"))
        trials = select(options.names, Peers(options.peers))[share - 1 :: shares]
    except ValueError as error:
        parser.error(str(error))
    if not trials:
        parser.error("None of those models applies to those cases.")
    if options.list:
        print(*(f"{trial.case} {trial.model}" for trial in trials), sep="\n")
        return 0
    rows = [_run(trial, options.rows) for trial in trials]
    if shares == 1:  # the averages of a share are judged in the summary, with the other shares
        for row in list(summary.averages(rows)):
            print(row)
            rows.append(row)
    print(f"{sum(row.failed for row in rows)} of {len(rows)} failed")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
