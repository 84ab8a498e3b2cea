# fish completion for vcctl and its short programs

function __vcctl_complete --argument-names program
    command -q $program; or return
    set -l line (commandline --current-process --cut-at-cursor)
    set -l replies (command $program __complete-line "$line" 2>/dev/null)
    if test "$replies[-1]" = :0
        # For a command that it knows nothing of, fish completes file names.
        complete --do-complete "__vcctl_files "(commandline --current-token --cut-at-cursor)
    else if set -q replies[2]
        printf '%s\n' $replies[1..-2]
    end
end

for program in vcctl vsub vcancel vjobs vqueues vsuspend vresume
    complete --command $program --erase
    complete --command $program --no-files --arguments "(__vcctl_complete $program)"
end
