package sensitive

import (
	"net/netip"
	"regexp"
	"strings"
)

// byValue has patterns for a whole value.
var byValue = []struct {
	kind    Kind
	pattern *regexp.Regexp
}{
	{Email, regexp.MustCompile(`(^|<)[^@\s/:]+@\pL[\pL\d.-]*\.\pL{2,}>?$`)},
	{
		Secret,
		regexp.MustCompile(
			`^(eyJ[\w-]+\.[\w-]+\.[\w-]*|Bearer \S{8,}|[sr]k_live_\w+|[\w+]+://[^\s/:@]+:[^\s/@]+@\S+)$`,
		),
	},
	{Card, regexp.MustCompile(`^[A-Z]{2}\d\d ?[A-Z\d]{4}( ?\d{4}){2,6} ?\d{0,3}$`)},
	{Personal, regexp.MustCompile(`^\d{3}-\d{2}-\d{4}$`)},
	// With a country code, as in North America, or with a trunk zero and spaces. Bare digits could be anything.
	{Phone, regexp.MustCompile(`^(\+[1-9]([ ().-]{0,2}\d){7,14}|(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|` +
		`0[1-9]\d{0,3} (\d ?){6,9})$`)},
	{Address, regexp.MustCompile(`(?i)^(\d+[a-z]?,? (\S+ ){1,4}` +
		`(street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|square|parkway|terrace)` +
		`\.?(,|$| (apt|suite|[nsew]{1,2})\b)|` +
		`(\S+ )?\S*(straße|strasse|str\.|weg|gasse|platz|allee|straat|laan|gatan|vej) \d+|` +
		`p\.? ?o\.? box \d|\d+,? (rue|avenue|boulevard|chemin) \pL|(calle|avenida|rua|via|piazza) (\pL+,? ){1,4}\d+)`)},
}

var fullName = regexp.MustCompile(
	`^(\p{Lu}\pL+)( \p{Lu}\.?| (van|von|der|de|da|di|del|bin|al))*( \p{Lu}[\pL'’-]+){1,2}$`)

// givenNames has some common ones of many countries. Two capitalised words alone could be a product or a town.
var givenNames = setOf(`
	ada adam ahmed aisha alan alex alexander alice ali amanda amelia amir amy ana andrea andreas andrew
	angela anna anne anthony antonio arjun barbara ben benjamin bob brian camille carlos carmen carol charles charlotte
	chloe chris christopher claire daniel david deborah diego dmitri donald edward elena elizabeth emily emma eric eva
	fatima francesco francisco frank gabriel george giovanni giulia giuseppe grace hannah hans hassan helen henry
	hiroshi hugo ibrahim isabel isabella ivan jack jacob james jan jane jason javier jean jennifer jessica joão john
	jonathan jorge jose josé joseph joshua juan julia karen katarzyna kevin kim lars laura leo li liam linda lisa luca
	lucas lucía luis lukas manuel marco margaret maria maría marie mark martin mary matthew mehmet mei melissa mia
	michael michelle miguel mohamed mohammed muhammad nancy natalia nicolas noah olga oliver olivia omar pablo patricia
	patrick paul pedro peter pierre piotr priya rachel rahul raj rebecca richard robert ryan samuel sandra sara sarah
	sergei sofia sophia sophie stefan stephen steven susan thomas timothy tom wei william yuki yusuf`)

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// kindByValue judges one string.
func kindByValue(text string) Kind {
	const shortest, longest = 6, 2000
	if len(text) < shortest || len(text) > longest {
		return ""
	}
	if isIP(text) {
		return IP
	}
	if isCardNumber(text) {
		return Card
	}
	for _, rule := range byValue {
		if rule.pattern.MatchString(text) {
			return rule.kind
		}
	}
	if match := fullName.FindStringSubmatch(text); match != nil && givenNames[strings.ToLower(match[1])] {
		return Name
	}
	return ""
}

// isIP leaves out the addresses that point to no one.
func isIP(text string) bool {
	address, _ := netip.ParseAddr(text)
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		address = withPort.Addr()
	}
	return address.IsGlobalUnicast() && strings.ContainsAny(text, "0123456789")
}

var cardDigits = regexp.MustCompile(`^(3[47]\d\d[ -]?\d{6}[ -]?\d{5}|[456]\d{3}([ -]?\d{4}){3})$`)

// isCardNumber also applies Luhn's check.
func isCardNumber(text string) bool {
	if !cardDigits.MatchString(text) {
		return false
	}
	digits := strings.NewReplacer(" ", "", "-", "").Replace(text)
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			digit = digit*2/10 + digit*2%10
		}
		sum += digit
	}
	return sum%10 == 0
}
