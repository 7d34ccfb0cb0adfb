"""The scikit-learn classifier: a model that learns from what a program holds in memory."""
