"""`earl-ray predict`."""

from pathlib import Path

from earl_ray.console.output import check_target, write_csv
from earl_ray.models.folder import Export
from earl_ray.models.predict import predict
from earl_ray.results.words import counted


def main(model: str, source: str, out: str) -> int:
    export, target = Export(Path(model).expanduser()), check_target(out, "prediction,confidence")
    predictions = predict(export, source)
    write_csv(predictions, target)
    print(f"Wrote {counted(len(predictions), 'prediction')} to {target}")
    return 0
