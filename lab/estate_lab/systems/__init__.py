"""
A lab for each system, and one for the whole estate.

In each module, ``running`` starts the lab and ``run_demo`` shows the system's main job on it.
``add_to_site`` adds the system to an existing site, which is how ``estate`` combines them.
"""
