# shellcheck shell=bash
# bash-completion takes the flags from --help.
complete -F _longopt nsscache-authkeys
