"""Tools for training. Importing this loads no framework."""

from anychip.training.metrics import ClassMetrics, DetectionMetrics, detection_metrics

__all__ = ["ClassMetrics", "DetectionMetrics", "detection_metrics"]
