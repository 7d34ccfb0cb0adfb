"""`earl-ray predict`."""

from pathlib import Path

from earl_ray.console.output import CsvOutput
from earl_ray.model.card import Card
from earl_ray.model.model import Model
from earl_ray.plurals import counted
from earl_ray.serving.predict import predict


def main(model: str, source: str, out: str, probabilities: bool) -> int:
    """Classify a table or images with an export, and write the predictions to a CSV file."""
    with Model.opened(Path(model).expanduser()) as opened:
        output = CsvOutput(out, "predict")
        predictions = predict(opened, source, print, with_probabilities=probabilities)
    output.write(predictions)
    print(f"Wrote {counted(predictions['confidence'].count(), 'prediction')} to {output.path}")
    if novel := int((predictions["novelty"] > 1).sum()):
        print(f"{novel:,} of them have a novelty above 1, which about 1% of the training samples have.")
    warn_of_calibration(opened.saved.card)
    return 0


def warn_of_calibration(card: Card) -> None:
    """Tell the user if the model's probabilities cannot be taken at their word."""
    if card.format == 1:
        print(
            "This model is of format 1, so its confidence is not calibrated and it has no novelty. An update adds both."
        )
    elif card.calibration and not card.calibration.is_held_out:
        print("This model was calibrated on samples that it had trained on, so its confidence may be too high.")
