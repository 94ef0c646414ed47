"""
Does the Infralib Agent's job: turns a config into applied Terraform steps and Argo CD Applications.

The modules here are the entry points for Salt. The sub-packages hold the parts that they use.
"""
