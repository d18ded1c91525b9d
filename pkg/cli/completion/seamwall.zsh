#compdef seamwall
_seamwall() {
	local -a choices
	choices=(${(f)"$(seamwall __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (($#choices)); then compadd -a choices; else _files; fi
}
if [[ $funcstack[1] == _seamwall ]]; then _seamwall "$@"; else compdef _seamwall seamwall; fi
