"""The predicted accuracy of a retrained head. docs/prediction.md has the model's formulas."""
