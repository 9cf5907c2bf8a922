"""How long the review app takes to answer a filter over many studies. The target is a second for 5,000.

    python experiments/benchmarks/benchmark_review.py RUN

The run's archive and its predictions are repeated under new ids until there are enough, and a second system gives
the same reports in another order. Each answer is the whole page, from the real app, without the socket and thumbnails.
"""

import argparse
import dataclasses
import itertools
import tempfile
import time
from pathlib import Path

from cmas_jax.pages.review.app import create_app, open_ratings
from cmas_jax.pages.review.blind import draw_sample
from cmas_jax.pages.review.collection import Collection, open_collection

PAGES = (
    "studies",
    "studies?finding=effusion&outcome=missed",
    "studies?outcome=invented&section=findings&page=9",
    "studies?text=pleural+effusion",
    "studies?text=e&outcome=wrong+side",
    "studies?versus=other&outcome=found&versus_outcome=missed&text=e",
    "study?id={last}",
)


def enlarged(collection: Collection, size: int) -> Collection:
    pairs = zip(range(size), itertools.cycle(collection.archive.values()))
    studies = {f"{study.id}-{n}": dataclasses.replace(study, id=f"{study.id}-{n}") for n, study in pairs}
    system = collection.systems[0]
    reports = dict(zip(studies, itertools.cycle(system.reports.values())))
    other = dict(zip(studies, reversed(reports.values()), strict=True))
    systems = [system._replace(reports=reports), system._replace(name="other", reports=other)]
    return Collection(collection.runs, systems, studies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--studies", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    collection = enlarged(open_collection([args.run]), args.studies)
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        ratings = open_ratings(collection, Path(folder, "ratings.sqlite"), draw_sample(collection, 50, 0))
        app = create_app(collection, ratings, "owner")
        print(f"Labelling {args.studies:,} studies and drawing a sample: {time.process_time() - start:.1f} CPU s")
    client = app.test_client()
    home = client.get("/?token=owner").location
    print(f"The slowest of {args.repeats} answers, in seconds:\n  wall    CPU")
    for page in PAGES:
        times = []
        for _ in range(args.repeats):
            wall, cpu = time.perf_counter(), time.process_time()
            answer = client.get(home + page.format(last=collection.studies[-1].id))
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
            if answer.status_code != 200:
                raise SystemExit(f"{page} was answered with {answer.status}.")
        print("{:6.3f} {:6.3f}  {}".format(*map(max, zip(*times, strict=True)), page))


if __name__ == "__main__":
    main()
