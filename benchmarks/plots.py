"""The picture on the benchmarks page.

python -m benchmarks.plots OUT.png --quality RUNS.csv... --speed speed.csv...
"""

import argparse

import matplotlib.pyplot as plt
import pandas as pd

OURS, THEIRS = "#1f6feb", "#9a9a9a"


def plot_mistakes(axes, runs):
    by_table = runs.pivot_table("mistakes", "table", "tool")
    best_peer = by_table.filter(like="cleanlab").min(axis=1).sort_values()
    ours = by_table.loc[best_peer.index, "committee"]
    axes.hlines(best_peer.index, 100 * ours, 100 * best_peer, "#dddddd", zorder=0)
    axes.scatter(100 * best_peer, best_peer.index, color=THEIRS, label="cleanlab, its best model for that table")
    axes.scatter(100 * ours, ours.index, color=OURS, label="distnoise")
    axes.set(title="Mistakes, mean over four noises", xlabel="% of rows")
    axes.legend(frameon=False, loc="lower right")


def plot_ratios(axes, lines):
    ratios = lines.drop_duplicates(["job", "peer"], keep="last").groupby("job")["ratio"].min().sort_values()
    axes.barh(ratios.index, ratios - 1, left=1, color=[OURS if ratio > 1 else THEIRS for ratio in ratios])
    axes.set(title="Speed against the fastest peer timed", xlabel="times as fast", xscale="log", ymargin=0.01)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=7)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("--quality", nargs="+", required=True)
    parser.add_argument("--speed", nargs="+", required=True)
    options = parser.parse_args()
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 6.5), layout="constrained")
    plot_mistakes(left, pd.concat(map(pd.read_csv, options.quality)))
    plot_ratios(right, pd.concat(map(pd.read_csv, options.speed)))
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
