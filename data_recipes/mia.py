"""Build one domain's ten membership-inference buckets, laid out as mynlp/DolmaMIASample does.

python data_recipes/mia.py --domain arxiv --source proof-pile-2 --out mia
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import kit

DOMAINS = (
    "arxiv",
    "open-web-math",
    "algebraic-stack",
    "code_search_net",
    "dolma wiki",
    "dolma pes2o",
)
SEEDS = {1: 10345, 2: 19238, 3: 19093}
METHODS = ("truncated", "untruncated", "relative")


def arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--domain", choices=DOMAINS, default="arxiv", help="the corpus (default: arxiv)")
    add(
        "--source",
        type=Path,
        help="the corpus's folder; without it, the corpus is downloaded from the hub",
    )
    add("--out", type=Path, default=Path(), help="where the datasets go (default: here)")
    add("--dataset_idx", type=int, choices=SEEDS, default=1, help=f"picks the seed: {SEEDS}")
    add(
        "--sample_size",
        type=int,
        default=1000,
        help="the most rows a side in a bucket (default: 1000)",
    )
    add(
        "--select_method",
        choices=METHODS,
        default="truncated",
        help="how texts fit a bucket (default: truncated)",
    )
    add(
        "--relative_length",
        type=str.capitalize,
        choices=["True", "False"],
        help="True overrides --select_method",
    )
    add(
        "--batch_size",
        type=int,
        default=100,
        help="members that the overlap filter holds at once (default: 100)",
    )
    add(
        "--tokenizer",
        help="measure text in its tokens; for Dolma, decode with it (default there: OLMo-2's)",
    )
    add("--dtype", choices=["uint32", "uint16"], help="of Dolma's token files (default: uint32)")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(argv)
    if args.relative_length == "True" or args.select_method == "relative":
        method, out = "relative", args.out / "relative_filtered_dataset"
    else:
        method = args.select_method
        out = args.out / f"dolma_absolute_filtered_dataset_{args.dataset_idx}"
    try:
        buckets = kit.data.mia_buckets(
            *kit.data.mia_source(args.domain, args.source),
            method=method,
            sample_size=args.sample_size,
            seed=SEEDS[args.dataset_idx],
            tokenizer=args.tokenizer,
            dtype=args.dtype,
            batch_size=args.batch_size,
            out=out,
            domain=args.domain,
        )
    except kit.InputError as error:
        sys.exit(f"error: {error}")
    for (lo, hi), data in buckets.items():
        state = "" if data.saved_in else " (not saved)"
        print(f"{lo:>4} to {hi:<4} {len(data['member']):>6} rows a side{state}")
    filled = [data for data in buckets.values() if len(data["member"])]
    if not filled:
        sys.exit("error: every bucket is empty.")
    if not all(data.saved_in for data in filled):
        spare = Path(tempfile.mkdtemp(prefix="mia-rescued-"))
        for (lo, hi), data in buckets.items():
            folder = spare / f"{lo}_{hi}"
            data.save_to_disk(str(folder), num_shards=dict.fromkeys(data, 1))
            (folder / "manifest.json").write_text(json.dumps(data.manifest), encoding="utf-8")
        sys.exit(f"error: {out} could not take the datasets. They are in {spare}")
    print(f"Saved in {out}")


if __name__ == "__main__":
    main()
