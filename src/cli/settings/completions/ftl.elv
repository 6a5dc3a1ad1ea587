# Tab completion for `ftl` in Elvish.

use str

set edit:completion:arg-completer[ftl] = {|_ @earlier current|
    var lines = [(e:ftl completions elvish --complete=$current -- $@earlier 2>/dev/null)]
    if (== (count $lines) 0) {
        edit:complete-filename $current
    }
    for line $lines {
        var text description = (str:split &max=2 "\t" $line)
        edit:complex-candidate $text &display=$text' '$description
    }
}
