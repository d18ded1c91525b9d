# fish completion for seamwall
function __seamwall_choices
    set -l typed (commandline -ct)
    set -l choices (seamwall __complete (commandline -opc)[2..] "$typed" 2>/dev/null)
    if set -q choices[1]
        printf '%s\n' $choices
    else
        __fish_complete_path "$typed"
    end
end
complete -c seamwall -f -a '(__seamwall_choices)'
