"""
Bring a prepared host up as a Kubernetes controller, and join workers to it. A run is safe to repeat.

``steps.py`` lists what a run does. The files here plan, check and drive a run; the folders hold the steps.
"""
