"""The tables of annotators and items that the terminal and the report show after a scan of votes."""

from distnoise.results.shown import percent
from distnoise.results.summary import Summary

NUMERIC_HEADINGS = {"votes", "quality", "probability"}
LISTED = 500


def vote_tables(summary: Summary, most: int = LISTED) -> dict[str, dict[str, list[str]]]:
    """Columns of text by heading, for each table that has rows."""
    tables = {}
    if annotators := summary.get("annotators", [])[:most]:
        count = len(summary["annotators"])
        tables["annotators"] = {
            "annotator" if count <= most else f"annotator ({most} of {count:,})": [
                "(not named)" if own["annotator"] is None else own["annotator"] for own in annotators
            ],
            "votes": [f"{own['votes']:,}" for own in annotators],
            "quality": [percent(own["quality"]) for own in annotators],
            "range": [" to ".join(map(percent, own["quality_range"])) for own in annotators],
            "typical confusion": [_confusion(own["typical_confusion"]) for own in annotators],
        }
    if items := summary.get("items_worth_a_vote", [])[:most]:
        several_files = len(summary.get("inputs", [])) > 1
        tables["items"] = {
            "worth another vote": [
                own["item"] or f"row {own['row']}" + (f" of {own['source']}" if several_files else "") for own in items
            ],
            "votes": [f"{own['votes']:,}" for own in items],
            "consensus": [str(own["consensus_label"]) for own in items],
            "probability": [percent(own["consensus_probability"]) for own in items],
        }
    return tables


def _confusion(confusion: Summary | None) -> str:
    return (
        ""
        if confusion is None
        else f"{percent(confusion['share'])} of {confusion['true']} labelled {confusion['given']}"
    )
