"""`earl-ray predict`."""

from pathlib import Path

from earl_ray.console.output import CsvOutput
from earl_ray.models.model import Model
from earl_ray.models.predict import predict
from earl_ray.results.words import counted


def main(model: str, source: str, out: str) -> int:
    """Classify a table or images with an export, and write the predictions to a CSV file."""
    with Model.opened(Path(model).expanduser()) as opened:
        output = CsvOutput(out, "predict")
        predictions = predict(opened, source)
    output.write(predictions)
    print(f"Wrote {counted(predictions['prediction'].count(), 'prediction')} to {output.path}")
    return 0
