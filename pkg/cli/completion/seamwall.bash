# bash completion for seamwall
_seamwall() {
	mapfile -t COMPREPLY < <(seamwall __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _seamwall seamwall
