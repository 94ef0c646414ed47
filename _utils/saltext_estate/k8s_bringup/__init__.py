"""
Bring a prepared host up as a Kubernetes controller, and join workers to it. A run is safe to repeat.

``steps.py`` lists what a run does. ``runner`` drives it from the master; the other folders hold the steps.
"""
