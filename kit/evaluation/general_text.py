"""About 1,000 tokens of plain prose, on which a report measures general ability."""

_TEXT = """
The river rose for three days after the snow melted in the hills. By the second night the low road
was under water, and the farmers had moved their sheep to the fields behind the church. Nobody was
hurt, but the old wooden bridge had to be closed until engineers could look at its supports. The
council says that repairs will take most of the summer.

To make a simple soup, chop two onions and cook them slowly in butter until they are soft. Add four
potatoes, a pinch of salt and enough water to cover them. Let the pot simmer for twenty minutes,
then mash everything with a fork and stir in a cup of milk. It tastes better on the next day, and it
keeps for a month in the freezer.

Plants use the energy of sunlight to turn water and carbon dioxide into sugar. This process takes
place mainly in the leaves, whose cells contain a green pigment. Oxygen is released as a by-product.
Almost every animal on Earth depends on it, either by eating plants or by eating other animals that
do.

She missed the last train, so she walked. The streets were empty and the shop windows were dark, and
for a while she could hear nothing but her own footsteps. At the corner a man was stacking chairs
outside a cafe. "We are closed," he said, and then he looked at her wet coat and sighed. "Come in
anyway. There is still some coffee."

When a central bank raises interest rates, borrowing becomes more expensive for both families and
companies. People spend less, firms put off new projects, and prices tend to rise more slowly. The
effect can take a year or longer to appear, which is one reason why economists so often disagree
about whether the right decision was made.

If the program does not start, first check that your computer has enough free space and that you
have installed the latest version. Then open the settings menu, choose the option to clear temporary
files, and try again. Should the problem continue, copy the error message and send it to the support
team with a short description of what you were doing.

The home side scored twice in the first half and seemed certain to win. After the break, however,
their captain was sent off, and the visitors took control of the game. They drew level with five
minutes left and hit the post in the final seconds. The result leaves both teams in the middle of
the table, with six matches still to play.

Before printing was invented, every book had to be copied by hand, and a single volume could cost as
much as a small house. The press made it possible to produce hundreds of copies in a few weeks.
Within fifty years there were workshops in most of the large cities of Europe, and new ideas spread
faster than kings or bishops could forbid them.

Most colds get better without treatment in about a week. Doctors advise patients to rest, drink
plenty of fluids and wash their hands often, so as not to pass the virus on to others. Antibiotics
do not help, because they act only against bacteria. Anyone who has a high fever or finds it hard to
breathe should seek medical advice at once.

Thank you for your letter, which arrived this morning. I am glad to hear that the children like
their new school and that the garden is finally taking shape. We hope to visit in the autumn, if I
can get a few days off work. Please let us know which weekend would suit you, and whether there is
anything that we can bring.

A triangle has three sides and three angles, and the angles always add up to 180 degrees. If two of
the sides are equal, then the angles opposite them are equal too. To find the area, multiply the
length of the base by the height and divide the result by two. The same rule holds no matter which
side is taken as the base.

The tenant must pay the rent on the first day of each month and keep the property in good condition.
Either party may end this agreement by giving sixty days' notice in writing. The deposit will be
returned within two weeks of the end of the lease, less the cost of any damage that goes beyond
normal wear.

The island can be reached only by a ferry, which leaves the harbour twice a day in good weather.
There are no cars, so visitors explore on foot or by bicycle. A path follows the cliffs to a
lighthouse at the northern tip, where thousands of seabirds nest in spring. In the evening, local
musicians play in the only hotel.
"""
PASSAGES = [" ".join(passage.split()) for passage in _TEXT.split("\n\n")]
