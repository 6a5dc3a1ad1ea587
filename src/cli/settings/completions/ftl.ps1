# Tab completion for `ftl` in PowerShell.

Register-ArgumentCompleter -Native -CommandName ftl -ScriptBlock {
    param($current, $command, $cursor)

    $earlier = @($command.CommandElements | Select-Object -Skip 1 |
        Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { $_.Extent.Text })
    ftl completions powershell "--complete=$current" '--' @earlier 2>$null | ForEach-Object {
        $text, $description = $_.Split("`t", 2)
        [System.Management.Automation.CompletionResult]::new($text, $text, 'ParameterValue', "$text $description")
    }
}
