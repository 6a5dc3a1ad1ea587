#compdef ftl git-ftl
# Tab completion for `ftl` in zsh.

_ftl() {
    local line
    local -a candidates
    for line in ${(f)"$(command ftl completions zsh --complete="$PREFIX" -- "${(@Q)words[2,CURRENT-1]}" 2>/dev/null)"}; do
        candidates+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
    done
    if (( $#candidates )); then
        _describe ftl candidates
    else
        compset -P '--*='
        _files
    fi
}

# Zsh runs this file as the function itself if it finds the file in $fpath.
if [[ $funcstack[1] == _ftl ]]; then
    _ftl "$@"
else
    compdef _ftl ftl git-ftl
fi
