"""How the consoles of different kinds of equipment look. Each is a sketch, not a copy of a product."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """The prompts, pager and line editing of one kind of equipment."""

    prompts: tuple[str, str, str]  # of a user, after `enable`, and in configuration mode
    login_prompt: str = "Username: "
    pager_prompt: str = " --More-- "
    pager_erase: str = "\b" * 10 + " " * 10 + "\b" * 10
    pager_key: str = " "  # shows the next page
    unknown_command: str = "% Invalid input detected\n"
    logout_command: str = "exit"
    waits_for_return: bool = False  # after a logout, it shows no prompt until it gets a line end
    redraws: bool = True  # at a command prompt, Ctrl-L shows the prompt and the line again
    scrolls_at: int = 0  # a longer line scrolls sideways as it is typed


DIALECTS = {
    "lab": Dialect(("{hostname}>", "{hostname}#", "{hostname}(config)#")),
    "ios": Dialect(
        ("{hostname}>", "{hostname}#", "{hostname}(config)#"),
        unknown_command="         ^\n% Invalid input detected at '^' marker.\n\n",
        waits_for_return=True,
        scrolls_at=40,
    ),
    "junos": Dialect(
        ("netops@{hostname}> ", "netops@{hostname}> ", "\n[edit]\nnetops@{hostname}# "),
        login_prompt="login: ",
        pager_prompt="---(more 42%)---",
        pager_erase="\r" + " " * 40 + "\r",
        unknown_command="                  ^\nunknown command.\n",
    ),
    "vrp": Dialect(
        ("<{hostname}>", "<{hostname}>", "[{hostname}]"),
        login_prompt="Username:",
        pager_prompt="  ---- More ----",
        pager_erase="\x1b[16D" + " " * 16 + "\x1b[16D",
        unknown_command="Error: Unrecognized command found at '^' position.\n",
        logout_command="quit",
        redraws=False,
    ),
    "linux": Dialect(
        ("\x1b[?2004h\x1b[01;32mnetops@{hostname}\x1b[00m:\x1b[01;34m~\x1b[00m$ ",) * 3,
        login_prompt="{hostname} login: ",
        pager_prompt="\x1b[7m--More--(42%)\x1b[27m",
        pager_erase="\r\x1b[K",
        unknown_command="-bash: that: command not found\n",
    ),
    "nodegrid": Dialect(
        ("[admin@{hostname} /]# ",) * 3,
        login_prompt="{hostname} login: ",
        pager_prompt="-- more --:",
        pager_erase="\r" + " " * 11 + "\r",
        pager_key="\r",
        unknown_command="Error: Invalid command\n",
    ),
}
