// tsc finds undefined names, and knows Node's own.
module.exports = [require("@eslint/js").configs.recommended, { rules: { "no-undef": "off" } }];
