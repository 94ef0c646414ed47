"""
Installs and runs the monky-deployd pull agent on a Docker host, and rolls it out in waves.

The agent checks in with a service called tenancy. A tick is one run of the agent. A grant is a one-time
credential, which the agent exchanges for its token.
"""
