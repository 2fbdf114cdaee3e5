"""How many of a study's scans were processed, failed, reviewed and edited, in the words of a paper."""

from collections import Counter
from collections.abc import Sequence

from adflow.bids.results import ERROR, NOT_RUN, Result
from adflow.bids.stored.masks import EDITED_MASK


def count_scans(results: Sequence[Result]) -> str:
    processed = [result for result in results if result.processed]
    final = Counter(result.verdict for result in results)
    automatic = Counter(result.automatic_verdict for result in processed)
    passed, warned, failed = (automatic[verdict] or "none" for verdict in ("pass", "warn", "fail"))
    reviewed = [result for result in processed if result.overruled]
    changed = sum(result.verdict != result.automatic_verdict for result in reviewed)
    edited = sum(EDITED_MASK in result.made.settings for result in processed if result.made)
    people = len({result.scan.participant_id for result in results})
    others = {"could not be processed": final[ERROR], "had not been run": final[NOT_RUN]}
    rest = "".join(f"; {count} {outcome}" for outcome, count in others.items() if count)
    sentences = [
        f"Of {_scans(len(results))} from {people} {'person' if people == 1 else 'people'}, "
        f"{len(processed)} {_were(len(processed))} processed{rest}.",
        f"The checks passed {passed}, gave a warning for {warned} and failed {failed}.",
    ]
    if reviewed:
        sentences.append(
            f"Raters reviewed {_scans(len(reviewed))} visually and changed the verdict of "
            f"{changed or 'none'}, after which {final['fail'] or 'none'} failed and "
            f"{final['pass'] + final['warn']} remained."
        )
    else:
        sentences.append("No visual review was recorded.")
    masks = (
        f"The brain mask was edited by hand in {_scans(edited)}." if edited else "No brain mask was edited."
    )
    return " ".join([*sentences, masks])


def _scans(count: int) -> str:
    return f"{count} scan{'' if count == 1 else 's'}"


def _were(count: int) -> str:
    return "was" if count == 1 else "were"
