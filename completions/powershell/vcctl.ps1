# PowerShell completion for vcctl and its short programs

Register-ArgumentCompleter -Native -CommandName ('vcctl vsub vcancel vjobs vqueues vsuspend vresume' -split ' ') -ScriptBlock {
    param($word, $ast, $cursor)
    $program = Get-Command $ast.GetCommandName() -CommandType Application -ErrorAction Ignore | Select-Object -First 1
    if (-not $program) { return }
    $length = $cursor - $ast.Extent.StartOffset
    # A backslash is no escape here, but is one to the splitter.
    $line = $ast.Extent.Text.PadRight($length).Substring(0, $length).Replace('\', '/')
    $replies = @(& $program __complete-line $line 2>$null)
    if ($replies[-1] -eq ':0') {
        # PowerShell completes file names by itself, except after an equals sign.
        if ($word -notmatch '^(-[^=]+=)(.*)') { return }
        $flag = $Matches[1]
        return [System.Management.Automation.CompletionCompleters]::CompleteFilename($Matches[2]) |
            ForEach-Object { $flag + $_.CompletionText }
    }
    # With no result at all, PowerShell would offer file names.
    if ($replies.Count -lt 2) { return '' }
    foreach ($reply in $replies[0..($replies.Count - 2)]) {
        $value, $about = $reply -split "`t", 2
        if (-not $about) { $about = $value }
        [System.Management.Automation.CompletionResult]::new($value, $value, 'ParameterValue', $about)
    }
}
