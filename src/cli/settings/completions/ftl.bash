# shellcheck shell=bash
# Tab completion for `ftl` and `git ftl` in bash.

# Completes the word $2. The arguments start at the index $1 of COMP_WORDS, and the rest is the command that runs FTL.
_ftl_complete() {
    local first=$1 current=$2 earlier=() word
    shift 2
    # Bash splits `--continue=NAME` into three words.
    for word in "${COMP_WORDS[@]:first:COMP_CWORD-first}"; do
        [[ $word == = ]] || earlier+=("$word")
    done
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        COMPREPLY+=("$word")
    done < <("$@" completions bash --complete="$current" -- ${earlier[@]+"${earlier[@]}"} 2>/dev/null)
}

_ftl() {
    _ftl_complete 1 "$2" command ftl
}

# Git's own completion calls this. It sets `cur`, and defines `__git`, which passes on options such as -C.
# shellcheck disable=SC2154
_git_ftl() {
    local index=1
    while ((index < COMP_CWORD - 1)) && [[ ${COMP_WORDS[index]} != ftl ]]; do
        ((index++))
    done
    _ftl_complete $((index + 1)) "${cur##*=}" __git ftl
    compopt +o nospace 2>/dev/null
}

complete -o bashdefault -o default -F _ftl ftl git-ftl
