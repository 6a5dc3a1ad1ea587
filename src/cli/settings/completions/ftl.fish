# Tab completion for `ftl` in fish.

function __ftl_complete
    set -l earlier (commandline --current-process --tokenize --cut-at-cursor)
    set -e earlier[1]
    set -l current (commandline --current-token --cut-at-cursor)
    set -l candidates (command ftl completions fish --complete="$current" -- $earlier 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path "$current"
    end
end

complete --command ftl --no-files --arguments '(__ftl_complete)'
